"""Matrix files and fills as streams of int32 values, in bounded memory."""
