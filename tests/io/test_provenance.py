"""The key by which a training state is matched to its job."""

from msgspec.structs import replace

from vdpcr.io.provenance import Provenance


def create_provenance(**settings):
    return Provenance.create({"settings": settings}, [0], [])


def test_cache_key_depends_on_settings_and_seeds_but_not_commit():
    provenance = create_provenance(epochs=1, warmup=0)
    assert replace(provenance, commit="other").cache_key == provenance.cache_key
    assert create_provenance(warmup=0, epochs=1).cache_key == provenance.cache_key
    assert create_provenance(epochs=2, warmup=0).cache_key != provenance.cache_key
    assert replace(provenance, seeds=[1]).cache_key != provenance.cache_key
