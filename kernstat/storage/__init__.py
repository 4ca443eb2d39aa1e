"""Save and load models and results as plain, versioned data. docs/storage.md has the schema."""

from kernstat.storage.stored import FORMAT, Rowless, Stored, StoredWithoutRows, load, restore

__all__ = ["FORMAT", "Rowless", "Stored", "StoredWithoutRows", "load", "restore"]
