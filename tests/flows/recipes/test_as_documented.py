"""Set-ups exactly as the docs give them."""

import re
import tomllib

from packaging.requirements import Requirement
from sqlalchemy.engine import make_url

from support.commands import ROOT


def test_the_images_have_the_driver_of_the_documented_database_url():
    """The tests that run MLflow on PostgreSQL use this scheme too."""
    texts = [*ROOT.glob("docs/*.md"), *ROOT.glob("infra/aws/*.tf"), ROOT / "tests/support/backends.py"]
    schemes = {scheme for file in texts for scheme in re.findall(r"\bpostgres[\w+]*://", file.read_text())}
    assert schemes == {"postgresql://"}
    (extras,) = re.findall(r"/tmp/source\[([\w,]+)", (ROOT / "infra/images/install.sh").read_text())
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installed = {Requirement(line).name for extra in extras.split(",") for line in declared[extra]}
    assert make_url(schemes.pop()).get_dialect().import_dbapi().__name__ in installed
