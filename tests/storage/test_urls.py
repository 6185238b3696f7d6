import pytest

from msda_dist.storage import urls


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ("https://me:hunter2@host:8/a/b?sig=hunter2&x=1", "https://host:8/a/b"),
        ("s3://KEY:hunter2/with+slash@bucket/a", "s3://bucket/a"),
        ("postgresql+psycopg://me:p@hunter2@host/db", "postgresql+psycopg://host/db"),
        ("https://hunter2@host/a", "https://host/a"),
        ("http://host:80/data@2024/a", "http://host:80/data@2024/a"),
        ("sqlite:////a:b/c@d.db", "sqlite:////a:b/c@d.db"),
        ("abfss://box@account.dfs.core.windows.net/a",) * 2,
        ("az://box@account/a?sig=hunter2", "az://box@account/a"),
        ("abfs://me:hunter2@box/a", "abfs://box/a"),
        ("/plain/path?x@y", "/plain/path?x@y"),
    ],
)
def test_credentials_are_taken_out_and_nothing_else(given, public):
    assert urls.public(given) == public
    assert "hunter2" not in urls.scrub(f"failed: url='{given}'", given)
