"""WebNN graphs: the operator table, building, validation, and the dynamic shape proposal."""
