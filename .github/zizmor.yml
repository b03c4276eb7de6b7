rules:
  # actionlint 1.7.12 rejects the `$/` paths that this rule asks for.
  self-repository:
    disable: true
