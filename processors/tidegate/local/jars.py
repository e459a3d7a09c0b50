"""Apache Kafka's jars: fetched by Maven coordinates, and used only if their SHA-256 is pinned."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from tidegate._support.processes import Child
from tidegate.errors import MissingExtraError, TidegateError
from tidegate.local.cache import cache_entry, progress_bar

__all__ = ["KAFKA_VERSION", "Jar", "fetch_jars", "pinned_jars"]

KAFKA_VERSION = "4.4.0"
_REPOSITORY_VARIABLE = "TIDEGATE_MAVEN_REPOSITORY"
_REMEDY = f"Check the network, or set {_REPOSITORY_VARIABLE} to the URL of a Maven repository."


@dataclass(frozen=True)
class Jar:
    group: str
    artifact: str
    version: str
    size: int
    sha256: str

    @property
    def filename(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    def is_in(self, folder: Path) -> bool:
        path = folder / self.filename
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def pinned_jars() -> list[Jar]:
    lines = files(__package__).joinpath("jars.txt").read_text().splitlines()
    rows = (line.replace(":", " ").split() for line in lines if not line.startswith("#"))
    return [Jar(group, name, version, int(size), sha) for group, name, version, size, sha in rows]


def fetch_jars(jars: Sequence[Jar]) -> list[Path]:
    """The jars' paths in the cache, after fetching those that are missing or damaged."""
    with cache_entry(f"kafka-{KAFKA_VERSION}") as folder:
        if missing := [jar for jar in jars if not jar.is_in(folder)]:
            _download(missing, folder)
    return [folder / jar.filename for jar in jars]


def _download(jars: Sequence[Jar], folder: Path) -> None:
    repository = os.environ.get(_REPOSITORY_VARIABLE)
    maven = None if repository else shutil.which("mvn")
    total = sum(jar.size for jar in jars)
    with TemporaryDirectory(dir=folder) as temporary, progress_bar() as progress:
        staging = Path(temporary)
        # Maven tells nothing until it has finished, so its bar pulses.
        task = progress.add_task(f"Apache Kafka {KAFKA_VERSION}", total=None if maven else total)
        if maven:
            _copy_with_maven(maven, jars, staging, log=folder / "maven.log")
        for jar in jars:
            if not maven:
                _fetch_with_jgo(jar, repository, staging, lambda n: progress.advance(task, n))
            if not jar.is_in(staging):
                raise TidegateError(
                    f"{jar.filename} does not have its pinned SHA-256, and was not kept. "
                    "The download was cut short, or the repository serves another file."
                )
            (staging / jar.filename).replace(folder / jar.filename)
        progress.update(task, total=total, completed=total)


def _copy_with_maven(maven: str, jars: Sequence[Jar], staging: Path, log: Path) -> None:
    """Maven itself knows a company's mirror, proxy and credentials."""
    dependencies = "".join(
        f"<dependency><groupId>{jar.group}</groupId><artifactId>{jar.artifact}</artifactId>"
        f"<version>{jar.version}</version><exclusions><exclusion>"
        "<groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions></dependency>"
        for jar in jars
    )
    (staging / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>dev.tidegate</groupId>"
        "<artifactId>broker</artifactId><version>1</version>"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
    command = [maven, "-B", "-q", "dependency:copy-dependencies", f"-DoutputDirectory={staging}"]
    with Child("Maven", command, log=log, cwd=staging) as child:
        if child.wait():
            raise TidegateError(f"Could not fetch Apache Kafka. {_REMEDY}\n{child.failure()}")


def _fetch_with_jgo(
    jar: Jar, repository: str | None, staging: Path, advance: Callable[[int], None]
) -> None:
    try:
        from jgo.maven import MavenContext, PythonResolver
    except ImportError:
        raise MissingExtraError("The local broker") from None
    context = MavenContext(
        resolver=PythonResolver(progress_callback=lambda _name, _size: nullcontext(advance)),
        # jgo writes in place, so it gets a folder where a cut download cannot linger.
        repo_cache=staging / "repository",
        local_repos=[],
        remote_repos={"chosen": repository.rstrip("/")} if repository else None,
        timeout=60,
    )
    artifact = context.project(jar.group, jar.artifact).at_version(jar.version).artifact()
    try:
        artifact.resolve().replace(staging / jar.filename)
    except (OSError, RuntimeError) as error:
        # The error's own text holds the repository's URL, which may hold a password.
        raise TidegateError(
            f"Could not fetch {jar.group}:{jar.artifact}:{jar.version} "
            f"({type(error).__name__}). {_REMEDY}"
        ) from None
