"""METEOR 1.5 (Denkowski and Lavie 2014), the one metric that needs Java.

The program that comes with pycocoevalcap aligns each caption with its best reference. It is sent the line
``SCORE ||| reference ||| ... ||| caption`` and answers with a line of counts, to which its formula is applied here.
"""

import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Timer

import numpy as np
from pycocoevalcap.meteor import meteor

from sdrsic.metrics.base import Metric, References
from sdrsic.runtime.devices import setting
from sdrsic.runtime.errors import SdrsicError

# Under a locale with a decimal comma METEOR would hang, and it must read what it is sent as UTF-8.
JAVA_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
SEPARATORS = re.compile(r"\|\|\||[\r\n]")  # of the protocol's fields and lines
COUNTS = 23  # in each answer

ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75  # the parameters for English
MATCHERS = (1.0, 0.6, 0.8, 0.6)  # the weights of exact, stem, synonym and paraphrase matches


def has_java() -> bool:
    """Tell whether Java runs. macOS has a ``java`` that only offers to install it."""
    try:
        return subprocess.run(["java", "-version"], capture_output=True, check=False, timeout=60).returncode == 0
    except subprocess.TimeoutExpired:
        raise SdrsicError("`java -version` hangs. Repair Java, or take it off PATH to score without METEOR.") from None
    except OSError:
        return False


class MeteorMetric(Metric):
    name = "meteor"
    gives = ("meteor",)
    package = "pycocoevalcap"
    parameters = {"jar": meteor.METEOR_JAR, "lang": "en", "norm": "yes"}

    def __init__(self) -> None:
        """Start Java without waiting for it, so that it loads its table of paraphrases beside other work."""
        jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
        self._java = subprocess.Popen(
            ["java", *JAVA_OPTIONS, "-jar", jar.name, "-", "-", "-stdio", "-l", "en", "-norm"],
            cwd=jar.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def statistics(self, captions: Sequence[str], references: References) -> np.ndarray:
        seconds = setting("SDRSIC_METEOR_SECONDS", 300) * (1 + len(captions) // 1000)
        deadline, watchdog = time.monotonic() + seconds, Timer(seconds, self._java.kill)
        watchdog.start()
        try:
            return weigh_counts([self._align(*image) for image in zip(captions, references, strict=True)])
        except (ValueError, BrokenPipeError):
            if time.monotonic() >= deadline:
                cause = f"METEOR gave no answer in {seconds} s. If the machine is slow, raise SDRSIC_METEOR_SECONDS"
            else:
                cause = "Java stopped while scoring METEOR. It needs Java 8 or later and 2 GB of memory"
            raise SdrsicError(f"{cause}. Or leave meteor out of --metrics, or of params.yaml's `metrics`.") from None
        finally:
            watchdog.cancel()

    def _align(self, caption: str, references: Sequence[str]) -> np.ndarray:
        """Return the program's counts for one image, and raise ValueError if it answers anything else."""
        assert self._java.stdin and self._java.stdout
        fields = ["SCORE", *(SEPARATORS.sub(" ", text) for text in (*references, caption))]
        self._java.stdin.write(f"{' ||| '.join(fields)}\n".encode())
        self._java.stdin.flush()
        return np.array(self._java.stdout.readline().split(), float).reshape(COUNTS)

    @classmethod
    def from_sums(cls, sums: np.ndarray) -> np.ndarray:
        """Return a harmonic mean of precision and recall, with a penalty for matches that are broken into chunks."""
        matched, their_matched, length, their_length, chunks, words = np.split(sums, 6, axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):  # no match at all scores 0
            mean = 1 / ((1 - ALPHA) / (matched / length) + ALPHA / (their_matched / their_length))
            return np.nan_to_num(mean * (1 - GAMMA * (chunks / words) ** BETA))

    def close(self) -> None:
        with suppress(BrokenPipeError), self._java:
            self._java.kill()


def weigh_counts(counts: Sequence[np.ndarray]) -> np.ndarray:
    """Turn each image's counts into the six columns that the formula needs.

    They are the weighted matches and the weighted length, of the caption and of the reference; chunks; matched words.
    """
    table = np.stack(counts)
    length, function, chunks = table[:, 0:2], table[:, 2:4], table[:, 20]
    matches = table[:, 4:20].reshape(-1, 4, 2, 2)  # (images, matcher, content or function word, caption or reference)
    whole = (matches.sum(axis=(1, 2)) == length).all(axis=1) & (chunks == 1)  # a perfect match has no penalty
    return np.column_stack(
        [
            np.einsum("imws,m,w->is", matches, MATCHERS, (DELTA, 1 - DELTA)),
            DELTA * (length - function) + (1 - DELTA) * function,
            np.where(whole, 0, chunks),
            table[:, 21:23].mean(axis=1),
        ]
    )
