"""Every prior of the detector, with its reason. A cost is minus the log of a chance, in nats."""

# What it costs for a fault to begin.
LIE = 14.0  # for one sensor in one sample: about once in a million
CHANGE = 17.0  # a change of the plant that moves the readings just as one lie would is rarer than a bad sensor
VIOLENT = 10.0  # floors, beyond which the chance of a sudden change falls with its cube; a lie may have any size
FURTHER = 3.0  # for one more fault from about the same onset, besides the log of the odds against picking that one
ENTANGLED = 7.0  # added to that for a lie on real data, whose honest misfits come several at a time
CONCERT = 2.0  # added if every sensor of a state tells one lie
NOVELTY = 10.0  # added for a lie beside a change of the plant, which explains a misfit far better
STATUS = 14.0  # for a status to be false
STATUS_AGAIN = 4.0  # the same beside a sensor that is lying, or for it to be true again
FLIPPED = 2.0  # for each sample in which it is false: a weaker sign than this is only a loose relation

# What it costs to have been wrong.
REVISION = 5.0  # a fault that is under way jumps, turns or ends
UNNOTICED = 2.5  # added if a jump is the end of a lie that had crept in unseen, and not the start of one
ACCOMPLICES = 0.05, 1.0  # the beta law of the share of a state's sensors that join in a lie: mostly none, but any may
MAJORITY = 0.4  # off the cost of each of those, since whoever makes sensors agree wants to win their vote
COINCIDENT = 10.0  # floors: lies smaller than this agree by chance as often as not
SECOND_THOUGHT = 2.0  # the lead that a mirror needs to replace its parent, so that the two do not take turns

# How faults go on.
CALMEST = 1e-4  # the least variance that a sample adds to a fault's size, as a share of its noise's
TURNING = 1e-3  # the variance that it adds to the fault's rate, as a share of what it adds to the size
LEARNING = 0.15  # per sample: how fast that variance follows the surprises
CONCERT_CALMEST, CONCERT_TURNING, CONCERT_LEARNING = 0.02, 0.02, 0.3  # the same three for what all lies do together
SMOOTHEST, SUDDEN = 1 / 128, 16.0  # a lie's course follows its size at least so fast, and at once by so many floors
FADED = 2.0  # the recent mean square of a fault's size, in its own sd, under which it has ended
SLOWEST_LIE_S = 86_400  # the longest time constant of a lie; slower change is followed, and not accused

# What matters.
SMALLEST_LIE = 0.5  # noise units, on a given model
SMALLEST_CHANGE = 1.0  # sd of a step's process noise
MODEL_ERROR = 0.12  # of its rates, if a model is seen to be inexact from the start: 4 times a usual 3%
FITTED_FLOOR = 3.0  # times those, for matrices that were fitted to recorded data
LARGEST = 100.0  # times its floor: a fault that would have to be larger than this to show is no explanation
GLITCH = 30.0  # times its usual step, beyond which an input's step may be false
ABSURD = 1e4  # times that, or its size, beyond which it is
IMPOSSIBLE = 1e5  # times its usual size and range, beyond which a reading is an instrument's fault

# The noise of real data.
CORE = 3.0  # sd, out to which it is Gaussian; a power law takes over from there
FITTED_TAIL = 4.0  # that law's index, where the history is not at hand to measure it
VOLATILITY = 1 / 12  # per sample: how fast a residual's variance follows its recent size
MOST_VOLATILE = 30.0  # the largest factor that this gives
