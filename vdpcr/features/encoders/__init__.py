"""Image encoders, which compute region features from images."""
