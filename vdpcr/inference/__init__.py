"""What trained models are used for: ranking, generating, resolving and selecting heads."""
