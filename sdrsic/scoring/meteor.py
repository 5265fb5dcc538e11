"""pycocoevalcap's METEOR, the one metric that needs Java."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

from pycocoevalcap.meteor import meteor

from sdrsic.core.errors import SdrsicError

# Under a locale with a decimal comma METEOR would hang, and it must read what it is sent as UTF-8.
JAVA_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")


def has_java() -> bool:
    """Whether Java runs. macOS has a ``java`` that only offers to install it."""
    try:
        return subprocess.run(["java", "-version"], capture_output=True, check=False).returncode == 0
    except OSError:
        return False


class Meteor(meteor.Meteor):  # type: ignore[misc]
    """Starts the JVM without waiting for it, so that it loads its paraphrase table beside other work."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.meteor_p = subprocess.Popen(
            ["java", *JAVA_OPTIONS, "-jar", meteor.METEOR_JAR, "-", "-", "-stdio", "-l", "en", "-norm"],
            cwd=Path(meteor.__file__).parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def score(self, references: Mapping[int, Sequence[str]], captions: Mapping[int, Sequence[str]]) -> float:
        try:
            return float(self.compute_score(references, captions)[0])
        except (ValueError, BrokenPipeError):
            raise SdrsicError(
                "Java stopped while scoring METEOR. It needs Java 8 or later and 2 GB of memory."
            ) from None

    def close(self) -> None:
        with suppress(BrokenPipeError), self.meteor_p:
            self.meteor_p.kill()

    def __del__(self) -> None:
        """``close`` ends the JVM. The base class would wait here, for ever, for a lock that a failure left held."""
