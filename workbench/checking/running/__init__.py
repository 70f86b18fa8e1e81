"""Running a candidate on a Call, with poison and fences around its memory."""
