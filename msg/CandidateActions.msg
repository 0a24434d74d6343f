# The actions to choose from. They are valid until the next message replaces them; an empty one withdraws them.

# The frame of the paths. It must be the estimate's, or empty.
std_msgs/Header header

# Actions as paths and measurements. The planner linearises them at each estimate.
CandidateAction[] actions

# Actions as precomputed Jacobian blocks. The planner waits for the estimate that they name.
LinearActions linear
