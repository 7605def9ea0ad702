"""Other people's formats, each read into a `Log` to replay or an `Episode` of pictures."""
