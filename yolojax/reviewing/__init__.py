"""`yolojax review`: a queue of images whose labels need a person, on a local page."""
