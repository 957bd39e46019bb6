"""The ops on sound: decoding, clips, spectrograms and their masks."""
