"""The heads: small models that read an image's features beside the decoder, one file each.

A new head extends ``base.Head`` and joins ``HEADS``. Training, the model folder and every row then include it.
"""

from sdrsic.decoding.heads.base import Head
from sdrsic.decoding.heads.confidence import TagConfidence, WordConfidence
from sdrsic.decoding.heads.match import MatchHead
from sdrsic.decoding.heads.neighbours import Neighbours
from sdrsic.decoding.heads.tags import Tagger

# Each head may use those before it.
HEADS: tuple[type[Head], ...] = (Tagger, MatchHead, Neighbours, TagConfidence, WordConfidence)
