"""Models for TFLite Micro."""
