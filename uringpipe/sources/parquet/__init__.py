"""Parquet files, which pyarrow decodes. Private."""
