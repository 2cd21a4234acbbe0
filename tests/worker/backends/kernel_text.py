def launching(body, parameters="%out: memref<?xi32>", threads="%n", blocks=1, clauses="", before=""):
    """`@f`, which launches `body` with a thread for each element of `%out`. `%me` is the thread's number as an i32."""
    return f"""func.func @f({parameters}) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %blocks = arith.constant {blocks} : index
  %n = memref.dim %out, %c0
  {before}
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = {threads}, %sy = %c1, %sz = %c1) {clauses} {{
    %me = arith.index_cast %tx : index to i32
    {body}
    gpu.terminator
  }}
  return
}}"""
