"""Meta-Dataset's folders: a TFRecord file for each class, and a spec that says which classes make up each split."""
