"""The version, here because the image holds the source and no package metadata."""

VERSION = "0.1.0"
