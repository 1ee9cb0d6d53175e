"""One module per outside format. Each defines `FORMAT`; `importing` tries them in turn."""
