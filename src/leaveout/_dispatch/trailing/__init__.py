"""One adapter for each step that, as the last one, joins the model's engine. Each has a list
`READERS`, whose readers take the model's `Reading` too, and give that of both."""

ADAPTERS = {"pca": ("PCA",)}
