"""The papers' symbols, for the axes and legends of figures."""

from msda_dist.reports.drawing import Formula

_LAMBDA = {"method.adversarial_weight": "adversarial weight λ"}
_TAU = {"method.threshold": "confidence threshold τ"}
_OPTIONS = {
    "cmsda": {
        "method.alpha": "MixUp's α",
        "method.temperature": "temperature T",
        "method.contrastive_weight": "contrastive weight λ₁",
        "method.consistency_weight": "consistency weight λ₂",
        **_TAU,
    },
    **dict.fromkeys(("cmss", "dann", "iwan", "cdan"), _LAMBDA),
    **dict.fromkeys(("cmsda_plus", "dael", "fixmatch"), _TAU),
    "darn": {"method.sharpness": "sharpness γ"},
    "ltc_msda": {"method.sigma": "kernel width σ"},
    "mcc": {"method.temperature": "temperature T"},
    "mdan": {"method.domain_weight": "domain weight μ", "method.sharpness": "sharpness γ"},
    "mfsan": {"method.alignment_weight": "alignment weight λ"},
}
_SHARED = {"optim.lr": "learning rate", "optim.weight_decay": "weight decay"}
_LOSSES = {
    ("cmsda", "classification"): r"$L_\mathrm{ce}$",
    ("cmsda", "contrastive"): r"$\lambda_1 L_\mathrm{iscl}$",
    ("cmsda", "consistency"): r"$\lambda_2 L_\mathrm{unsup}$",
    ("cmss", "domain"): r"$L_\mathrm{wdom}$",
}

ACCURACY = "target accuracy (%)"
CONFIDENT_SHARE = "share r of the target above τ"
SEPARATION = "Calinski-Harabasz index of the features"
WEIGHT_VARIANCE = "variance of the weights w"
SCORES = {
    "source_validation": "held-out source accuracy",
    "class_ami": "ClassAMI",
    "infomax": "InfoMax",
    "bnm": "BNM",
    "ensv": "EnsV",
}


def axis_label(method: str, key: str) -> str:
    """The words and the symbol for a config key, or else the key itself."""
    return (_SHARED | _OPTIONS.get(method, {})).get(key, key)


def short_label(method: str, key: str) -> str:
    """The symbol alone, or else the key's last part."""
    label = _OPTIONS.get(method, {}).get(key)
    return label.split()[-1] if label else key.rpartition(".")[2]


def loss_label(method: str, name: str) -> str:
    return Formula(f"{name}, {symbol}") if (symbol := _LOSSES.get((method, name))) else name
