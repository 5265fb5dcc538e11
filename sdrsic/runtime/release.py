"""The version of this release, which the package's metadata and a workspace's metrics both take from here."""

VERSION = "0.2.0"
