"""What ONNX's operators make of their inputs, as far as generating those inputs needs to know."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The values of the first input pass through these unchanged.
PASS_THROUGH = names("Identity Cast Reshape Squeeze Unsqueeze Flatten Transpose Slice Expand Tile Gather Split")
# The position of the indices, and the table's default axis; None where the indices address any axis.
INDEXERS = {
    "Gather": (1, 0),
    "GatherBlockQuantized": (1, 0),
    "GatherElements": (1, 0),
    "ScatterElements": (1, 0),
    "Scatter": (1, 0),
    "GatherND": (1, None),
    "ScatterND": (1, None),
    "NegativeLogLikelihoodLoss": (1, 1),
    "SoftmaxCrossEntropyLoss": (1, 1),
    "RoiAlign": (2, 0),
}
# For these, a negative index counts from the end.
INDEX_FROM_THE_END = names("Gather GatherElements ScatterElements GatherND ScatterND OneHot")
# The position of the input that is the shape of the output.
SHAPERS = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Resize": 3, "AffineGrid": 1, "MaxUnpool": 2}
RECURRENT = names("LSTM GRU RNN")
# Positions that take a small setting, such as an axis or a count, rather than data.
SETTINGS = {
    "Slice": (1, 2, 3, 4),
    "Pad": (1, 3),
    "Tile": (1,),
    "TopK": (1,),
    "Squeeze": (1,),
    "Unsqueeze": (1,),
    "CumSum": (1,),
    "Split": (1,),
    "Trilu": (1,),
    "DFT": (1, 2),
    "Loop": (0,),
    "BitShift": (1,),
    "Pow": (1,),
}
# A parameter may be computed with these.
ARITHMETIC = names("Add Sub Mul Div Mod Min Max Neg Abs Floor Ceil Round Clip Where Concat CastLike")

COMPARISONS = names("Equal Less LessOrEqual Greater GreaterOrEqual")
CLIPS = names("Clip Min Max")
# Any value is valid in any input of these.
_ALL_DATA = COMPARISONS | names(
    "Add Sub Mul Div Mod Min Max Sum Mean Where Concat CastLike And Or Xor BitwiseAnd BitwiseOr BitwiseXor PRelu "
    "MatMul Gemm Einsum Conv ConvTranspose GridSample LayerNormalization InstanceNormalization GroupNormalization "
    "RMSNormalization SequenceConstruct StringConcat Scan"
)
# Where any value is valid in the other operators, unless that is the first input alone.
_DATA_POSITIONS = {
    "Attention": (0, 1, 2, 4, 5),
    "BatchNormalization": (0, 1, 2, 3),
    "RotaryEmbedding": (0, 1, 2),
    "MatMulInteger": (0, 1),
    "ConvInteger": (0, 1),
    "QLinearMatMul": (0, 3),
    "QLinearConv": (0, 3),
    "Loop": range(2, 2**31),
    "If": range(2**31),  # an IR's lists what its branches read
    **dict.fromkeys(RECURRENT, (0, 1, 2, 3, 5, 6, 7)),
    **dict.fromkeys(names("Scatter ScatterElements ScatterND"), (0, 2)),
    **dict.fromkeys(names("Range ConstantOfShape OneHot Bernoulli Multinomial NonMaxSuppression"), ()),
    **dict.fromkeys(names("BlackmanWindow HammingWindow HannWindow MelWeightMatrix ImageDecoder"), ()),
}
# A value decides how large their outputs are, or how much they compute.
VARYING_WORK = names("If Loop Scan NonZero NonMaxSuppression Compress Unique")
# Their first input can't be negative.
NEED_POSITIVE = names("Sqrt Log Acosh ReduceLogSum")

# IEEE 754 or ONNX says what these make of NaN and infinity. For Max, ArgMax, Clip and the like, nothing does.
DEFINED_FOR_NAN = COMPARISONS | names(
    "Identity Reshape Squeeze Unsqueeze Flatten Transpose Slice Expand Tile Gather GatherElements GatherND Split "
    "Concat Where Pad DepthToSpace SpaceToDepth Shape Size Not And Or IsNaN IsInf Add Sub Mul Div Sum Mean Neg Abs "
    "Reciprocal Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Floor Ceil Round "
    "Cast CastLike Relu LeakyRelu Sigmoid MatMul ReduceSum ReduceMean"
)


def takes_data(op_type: str, position: int) -> bool:
    return op_type in _ALL_DATA or position in _DATA_POSITIONS.get(op_type, (0,))


def is_setting(op_type: str, position: int) -> bool:
    return position in SETTINGS.get(op_type, ()) or (position > 0 and "Reduce" in op_type)
