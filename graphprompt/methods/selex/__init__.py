"""SelEx: category discovery by contrasting clusters at several granularities."""
