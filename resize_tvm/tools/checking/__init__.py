"""Checks kernels and models against the reference, for `check`, `verify` and `explain`.

`check` works in four steps::

    model -> sites -> probes -> attempts -> findings

- A *site* is a node that resizes or samples, with its real shapes. `models` finds them.
- A *probe* is a smaller call that stands in for a site. See Note [Probes].
- An *attempt* runs one probe in one *engine*, and compares the result with the reference. The
  engines are stock TVM, resize-tvm, and the runtime of the model's framework.
- A *finding* combines the attempts of one site. `report`, `page` and `repro` present findings.

`imports` and `whole` then import, compile and run the model as it is.

The tuner uses the first step alone, as `models.find_resizes`.
"""
