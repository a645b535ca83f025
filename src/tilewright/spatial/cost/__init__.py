"""What a program costs in energy and cycles."""
