"""The instrumentation of `:check`. Each value gets a shadow, and each access a call of `runtime/shadow.mlir`."""
