"""pycocoevalcap's METEOR, the one metric that needs Java."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock, Timer

from pycocoevalcap.meteor import meteor

from sdrsic.runtime.devices import setting
from sdrsic.runtime.errors import SdrsicError

# Under a locale with a decimal comma METEOR would hang, and it must read what it is sent as UTF-8.
JAVA_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")


def has_java() -> bool:
    """Whether Java runs. macOS has a ``java`` that only offers to install it."""
    try:
        return subprocess.run(["java", "-version"], capture_output=True, check=False, timeout=60).returncode == 0
    except subprocess.TimeoutExpired:
        raise SdrsicError("`java -version` hangs. Repair Java, or take it off PATH to score without METEOR.") from None
    except OSError:
        return False


class Meteor(meteor.Meteor):  # type: ignore[misc]
    """Starts the JVM without waiting for it, so that it loads its paraphrase table beside other work."""

    def __init__(self) -> None:
        self.lock = Lock()
        self._counts: list[list[float]] = []
        self.meteor_p = subprocess.Popen(
            ["java", *JAVA_OPTIONS, "-jar", meteor.METEOR_JAR, "-", "-", "-stdio", "-l", "en", "-norm"],
            cwd=Path(meteor.__file__).parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def score(
        self, references: Mapping[int, Sequence[str]], captions: Mapping[int, Sequence[str]]
    ) -> tuple[float, list[list[float]]]:
        """The score, and the counts of each caption that it was made from."""
        self._counts = []
        seconds = setting("SDRSIC_METEOR_SECONDS", 300) * (1 + len(captions) // 1000)
        deadline, watchdog = time.monotonic() + seconds, Timer(seconds, self.meteor_p.kill)
        watchdog.start()
        try:
            return float(self.compute_score(references, captions)[0]), self._counts
        except (ValueError, BrokenPipeError):
            if time.monotonic() >= deadline:
                cause = f"METEOR gave no answer in {seconds} s. If the machine is slow, raise SDRSIC_METEOR_SECONDS"
            else:
                cause = "Java stopped while scoring METEOR. It needs Java 8 or later and 2 GB of memory"
            raise SdrsicError(f"{cause}. To go on without it, take meteor out of `metrics` in params.yaml.") from None
        finally:
            watchdog.cancel()

    def _stat(self, caption: str, references: Sequence[str]) -> str:
        line = super()._stat(caption, references)
        self._counts.append([float(count) for count in line.split()])
        return line

    def close(self) -> None:
        with suppress(BrokenPipeError), self.meteor_p:
            self.meteor_p.kill()

    def __del__(self) -> None:
        """``close`` ends the JVM. The base class would wait here, for ever, for a lock that a failure left held."""
