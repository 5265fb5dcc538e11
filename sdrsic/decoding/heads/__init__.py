"""The heads: small models that read an image's features beside the decoder, one file each.

A new head extends ``base.Head`` and joins ``HEADS``. Training, the model folder and every row then include it.
"""

from sdrsic.decoding.heads.base import Head
from sdrsic.decoding.heads.confidence import TagConfidence, WordConfidence
from sdrsic.decoding.heads.match import MatchHead
from sdrsic.decoding.heads.tags import Tagger

HEADS: tuple[type[Head], ...] = (Tagger, MatchHead, TagConfidence, WordConfidence)  # each may use those before it
