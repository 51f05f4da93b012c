"""Backs up, restores and moves a stream or a bucket, with its consumers, its dead letters and its marks."""
