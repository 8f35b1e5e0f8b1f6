"""Words from other forks and frameworks, which a cfg may use by habit."""

# Their names for what we have, by key. Darknet itself would misread each.
SYNONYMS = {
    "activation": {
        "silu": "swish", "sigmoid": "logistic", "leaky_relu": "leaky", "leakyrelu": "leaky",
        "lrelu": "leaky", "identity": "linear", "none": "linear", "hardtanh": "hardtan",
        "hard_tanh": "hardtan", "hardmish": "hard_mish",
    },
}  # fmt: skip

# What they have and we do not. Some are one letter from a word of ours that means something else.
ABSENT = frozenset({
    "celu", "prelu", "rrelu", "frelu", "crelu", "smelu", "hswish", "h_swish", "hardswish",
    "hard_swish", "hsigmoid", "h_sigmoid", "hardsigmoid", "hard_sigmoid", "softplus", "softsign",
    "softmax", "siou", "eiou", "wiou", "piou", "aiou", "mpdiou", "softnms", "cosine", "linear",
    "implicit_cat", "control_channels", "shift_channels", "channel_shuffle", "channel_slice",
    "deconvolutional", "deconv", "upsampling", "yolox", "yolor", "jde", "se", "focus", "silu",
})  # fmt: skip
