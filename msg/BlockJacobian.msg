# A whitened block-sparse Jacobian A, so that the information matrix is A^T A.
# It is a list of factors. Each is one dense matrix over the variables that it touches.

# Number of rows of each factor.
uint32[] heights

# Number of variables that each factor touches.
uint32[] arities

# The variables of each factor in turn, as indices into FactorGraphEstimate.keys. Unique within a factor.
uint32[] variables

# The matrix of each factor in turn, row-major: its height by the summed dims of its variables, in their order.
# Rows are divided by their noise (unit: 1/m or 1/rad). Columns are GTSAM's tangent coordinates, in the body frame:
# x y yaw for a planar pose, rx ry rz x y z for a spatial one. A point's are x y (z) in the header's frame.
float64[] entries

# Rows that are hard constraints (sigma 0), counted from 0 over all factors. Their scale does not matter.
uint32[] hard_rows
