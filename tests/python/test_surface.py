from tests.support.surface import RECORD, surface


def test_the_public_surface_is_the_recorded_one(dsn):
    """To add to it, run `make surface`. Nothing that a release has had may go, or change its meaning."""
    assert surface(dsn).splitlines() == RECORD.read_text(encoding="utf-8").splitlines()
