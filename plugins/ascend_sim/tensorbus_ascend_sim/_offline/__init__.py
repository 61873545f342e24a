"""Offline models at work: `atc` builds them, and they load as themselves or as their twins."""
