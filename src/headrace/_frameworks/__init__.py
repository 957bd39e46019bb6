"""The only modules that import a framework. Each is imported only when it is used."""
