"""The built-in methods and strategies, described without importing them or torch.

A test holds each entry against its class.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sequoia_like.core.assumptions import Needs


@dataclass(frozen=True)
class BuiltIn:
    # Relative to `sequoia_like.methods`.
    path: str
    summary: str
    needs: Needs = field(default_factory=Needs)

    @property
    def family(self) -> str:
        return next(name for start, name in _FAMILIES.items() if self.path.startswith(start))


# By the start of a path, in the order in which they are listed.
_FAMILIES = {
    "baseline": "baselines",
    "chance": "baselines",
    "closed_form": "learners on frozen features",
    "agents": "model-free agents",
    "dreamer": "world models and hierarchies",
    "hierarchy": "world models and hierarchies",
    "adapters": "agents of Stable-Baselines3",
    "strategies.regularisation": "strategies that regularise",
    "strategies.replay": "strategies that replay",
    "strategies.class_incremental": "class-incremental strategies",
    "strategies.pretrained": "strategies for pretrained models",
    "strategies.isolation": "strategies that isolate parameters",
    "strategies.plasticity": "strategies for plasticity",
    "strategies.auxiliary": "auxiliary losses",
}


def by_family(entries: Mapping[str, BuiltIn]) -> dict[str, list[str]]:
    return {
        family: [name for name, entry in entries.items() if entry.family == family]
        for family in _FAMILIES.values()
    }


_SL, _RL = Needs("sl"), Needs("rl")
_CLASSES = Needs("sl", classes=True)
_NEW_CLASSES = Needs("sl", boundaries=True, classes=True, new_classes=True)
_TASKS = Needs(boundaries=True, test_task_labels=True)
_TRANSFORMER = Needs("sl", transformer=True)
_TRANSFORMER_TASKS = Needs("sl", boundaries=True, transformer=True)

# Release 0.1.0 left these names free, so a user's class may still take one.
ADDED_LATER = frozenset(
    {"bic", "wa", "lucir", "der_expand", "foster", "scr", "dgr", "simplecil", "aper", "fecam"}
    | {"lora", "olora", "inflora", "l2p", "dualprompt", "coda_prompt", "slca", "pqn"}
)

METHODS = {
    "baseline": BuiltIn(
        "baseline.method:BaselineMethod",
        "Fine-tuning: an encoder and a head, with no defence against catastrophic forgetting.",
    ),
    "reinforce": BuiltIn(
        "agents.reinforce:Reinforce",
        "REINFORCE: the baseline with a Monte Carlo policy gradient head.",
        _RL,
    ),
    "a2c": BuiltIn(
        "agents.a2c:A2C",
        "Advantage actor-critic (A2C): the baseline with an actor-critic head.",
        _RL,
    ),
    "ppo": BuiltIn(
        "agents.ppo:PPO", "Proximal policy optimisation (PPO): the baseline with a PPO head.", _RL
    ),
    "trpo": BuiltIn("agents.trpo:TRPO", "Trust region policy optimisation.", _RL),
    "a3c": BuiltIn(
        "agents.a3c:A3C",
        "Asynchronous advantage actor-critic: worker processes train one shared model.",
        _RL,
    ),
    "acer": BuiltIn(
        "agents.acer:ACER",
        "Actor-critic with experience replay, Retrace and a trust region, for discrete actions.",
        _RL,
    ),
    "dqn": BuiltIn("agents.dqn:DQN", "Double deep Q-learning, for discrete actions.", _RL),
    "pqn": BuiltIn(
        "agents.pqn:PQN",
        "Parallelised Q-learning with Q(lambda) returns, without replay or a target network.",
        _RL,
    ),
    "ddpg": BuiltIn(
        "agents.td3:DDPG", "Deep deterministic policy gradient, for continuous actions.", _RL
    ),
    "td3": BuiltIn(
        "agents.td3:TD3",
        "Twin delayed DDPG: twin critics, target policy smoothing and delayed actor updates.",
        _RL,
    ),
    "sac": BuiltIn(
        "agents.sac:SAC",
        "Soft actor-critic with a learned temperature, for continuous or discrete actions.",
        _RL,
    ),
    "gc_td3": BuiltIn(
        "agents.goal:GoalTD3",
        "Goal-conditioned TD3, for dictionary observations, with a Huber loss.",
        _RL,
    ),
    "gc_sac": BuiltIn(
        "agents.goal:GoalSAC",
        "Goal-conditioned SAC, for dictionary observations, with a Huber loss.",
        _RL,
    ),
    "hiro": BuiltIn(
        "hierarchy.hiro:HIRO",
        "Hierarchical RL: a manager sets goals, and a worker learns to reach them.",
        _RL,
    ),
    "spirl": BuiltIn(
        "hierarchy.spirl:SPiRL",
        "SAC over skills learned from demonstrations, regularised toward a skill prior.",
        _RL,
    ),
    "dreamer": BuiltIn(
        "dreamer.method:Dreamer",
        "Model-based RL: a world model, and a policy trained on imagined trajectories.",
        _RL,
    ),
    "ncm": BuiltIn(
        "closed_form.ncm:NCM", "A nearest class mean classifier on frozen features.", _CLASSES
    ),
    "slda": BuiltIn(
        "closed_form.slda:SLDA",
        "Streaming linear discriminant analysis with covariance shrinkage, on frozen features.",
        _CLASSES,
    ),
    "ranpac": BuiltIn(
        "closed_form.ranpac:RanPAC",
        "Ridge regression on a random projection of frozen features.",
        _SL,
    ),
    "simplecil": BuiltIn(
        "closed_form.simplecil:SimpleCIL",
        "SimpleCIL: the nearest class mean of frozen features, by cosine.",
        _CLASSES,
    ),
    "aper": BuiltIn(
        "closed_form.simplecil:APER",
        "APER: SimpleCIL on a transformer's own features, and those adapted to the first task.",
        Needs("sl", boundaries=True, classes=True, transformer=True),
    ),
    "fecam": BuiltIn(
        "closed_form.fecam:FeCAM",
        "FeCAM: the nearest class mean of frozen features, by each class's Mahalanobis distance.",
        _CLASSES,
    ),
    **{
        f"sb3.{name.lower()}": BuiltIn(
            f"adapters.sb3:SB3{name}", f"Stable-Baselines3's {name}.", _RL
        )
        for name in ("PPO", "A2C", "DQN", "SAC", "TD3")
    },
    "random": BuiltIn("chance:RandomMethod", "Chance level: random actions, and no learning."),
}

STRATEGIES = {
    "l2": BuiltIn(
        "strategies.regularisation.l2:L2",
        "Regularisation that penalises the distance from the weights at the task's start.",
    ),
    "ewc": BuiltIn(
        "strategies.regularisation.ewc:EWC",
        "Elastic weight consolidation, with the exact Fisher information; also online EWC.",
    ),
    "si": BuiltIn(
        "strategies.regularisation.si:SI",
        "Synaptic intelligence: protect the weights that lowered the loss.",
    ),
    "mas": BuiltIn(
        "strategies.regularisation.mas:MAS",
        "Memory aware synapses: protect the weights that the outputs are sensitive to.",
    ),
    "lwf": BuiltIn(
        "strategies.regularisation.lwf:LwF",
        "Learning without forgetting: knowledge distillation from the old network, on new data.",
    ),
    "er": BuiltIn(
        "strategies.replay.er:ER", "Experience replay (rehearsal) from a small replay buffer.", _SL
    ),
    "derpp": BuiltIn(
        "strategies.replay.derpp:DERpp",
        "Dark experience replay++: replay of stored logits and of labels.",
        _SL,
    ),
    "er_ace": BuiltIn(
        "strategies.replay.er_ace:ERACE",
        "Experience replay with an asymmetric loss: new samples use only their batch's classes.",
        _CLASSES,
    ),
    "agem": BuiltIn(
        "strategies.replay.agem:AGEM",
        "Averaged GEM: project the gradient so that it does not conflict with a replayed batch.",
        _SL,
    ),
    "gem": BuiltIn(
        "strategies.replay.gem:GEM",
        "Gradient episodic memory: project the gradient so that no old task's loss rises.",
        Needs("sl", boundaries=True),
    ),
    "gdumb": BuiltIn(
        "strategies.replay.gdumb:GDumb",
        "Keep a class-balanced replay buffer, and train from scratch on that alone.",
        _SL,
    ),
    "icarl": BuiltIn(
        "strategies.replay.icarl:ICaRL",
        "iCaRL: knowledge distillation, herded exemplars and a nearest class mean classifier.",
        Needs("sl", boundaries=True, classes=True),
    ),
    "scr": BuiltIn(
        "strategies.replay.scr:SCR",
        "Supervised contrastive replay, with a nearest class mean classifier.",
        Needs("sl", classes=True, images=True),
    ),
    "dgr": BuiltIn(
        "strategies.replay.dgr:DGR",
        "Deep generative replay: replay samples of a variational autoencoder, and store none.",
        Needs("sl", boundaries=True, classes=True),
    ),
    "bic": BuiltIn(
        "strategies.class_incremental.bic:BiC",
        "Bias correction: distil, and fit a scale and a shift for the new classes' logits.",
        _NEW_CLASSES,
    ),
    "wa": BuiltIn(
        "strategies.class_incremental.wa:WA",
        "Weight aligning: distil, and scale the new classes' weights to the old ones' norm.",
        _NEW_CLASSES,
    ),
    "lucir": BuiltIn(
        "strategies.class_incremental.lucir:LUCIR",
        "LUCIR: a cosine head, distillation of the features, and a margin to the new classes.",
        _NEW_CLASSES,
    ),
    "der_expand": BuiltIn(
        "strategies.class_incremental.der_expand:DERExpand",
        "Dynamically expandable representation (DER): a new encoder for each task, and one head.",
        _NEW_CLASSES,
    ),
    "foster": BuiltIn(
        "strategies.class_incremental.foster:FOSTER",
        "FOSTER: boost the model with a second encoder, and compress the two into one.",
        _NEW_CLASSES,
    ),
    "lora": BuiltIn(
        "strategies.pretrained.lora:LoRA",
        "Low-rank adaptation of a frozen transformer, with one pair or one for each task.",
        _TRANSFORMER,
    ),
    "olora": BuiltIn(
        "strategies.pretrained.olora:OLoRA",
        "O-LoRA: a low-rank pair for each task, kept orthogonal to the earlier tasks' pairs.",
        _TRANSFORMER_TASKS,
    ),
    "inflora": BuiltIn(
        "strategies.pretrained.inflora:InfLoRA",
        "InfLoRA: low-rank pairs that read only directions which the old tasks' inputs lack.",
        _TRANSFORMER_TASKS,
    ),
    "l2p": BuiltIn(
        "strategies.pretrained.l2p:L2P",
        "Learning to prompt: each sample picks its prompt tokens from a pool, by their keys.",
        _TRANSFORMER,
    ),
    "dualprompt": BuiltIn(
        "strategies.pretrained.dualprompt:DualPrompt",
        "DualPrompt: a shared prefix in the first blocks, and one for each task in the next.",
        _TRANSFORMER_TASKS,
    ),
    "coda_prompt": BuiltIn(
        "strategies.pretrained.coda_prompt:CODAPrompt",
        "CODA-Prompt: prefixes that are sums of components, weighted by attention to the query.",
        _TRANSFORMER_TASKS,
    ),
    "slca": BuiltIn(
        "strategies.pretrained.slca:SLCA",
        "SLCA: fine-tune the encoder slowly, and align the head on each class's Gaussian.",
        _NEW_CLASSES,
    ),
    "clone": BuiltIn(
        "strategies.replay.clone:Clone",
        "Behavioural cloning of the earlier policy, on stored observations of old tasks.",
        _RL,
    ),
    "packnet": BuiltIn(
        "strategies.isolation.packnet:PackNet",
        "PackNet: prune, retrain and freeze some weights for each task.",
        _TASKS,
    ),
    "hat": BuiltIn(
        "strategies.isolation.hat:HAT",
        "Hard attention to the task: learn gates, and freeze the units in use.",
        Needs("sl", boundaries=True, test_task_labels=True),
    ),
    "pnn": BuiltIn(
        "strategies.isolation.pnn:PNN",
        "Progressive networks: a new encoder for each task, with lateral links from the old ones.",
        _TASKS,
    ),
    "cbp": BuiltIn(
        "strategies.plasticity.cbp:CBP",
        "Continual backprop: keep plasticity by reinitialising the least useful units.",
    ),
    "redo": BuiltIn(
        "strategies.plasticity.redo:ReDo",
        "ReDo: keep plasticity by reinitialising dormant units at regular intervals.",
    ),
    "shrink_perturb": BuiltIn(
        "strategies.plasticity.shrink_perturb:ShrinkPerturb",
        "Shrink and perturb: keep plasticity by scaling the weights down and adding noise.",
    ),
    "l2_init": BuiltIn(
        "strategies.plasticity.l2_init:L2Init",
        "L2 Init: keep plasticity by regularising the weights toward their initial values.",
    ),
    "ae": BuiltIn(
        "strategies.auxiliary.ae:AE",
        "An auxiliary autoencoder loss: reconstruct the input from the representation.",
    ),
    "vae": BuiltIn(
        "strategies.auxiliary.vae:VAE",
        "An auxiliary loss: a variational autoencoder on the representation.",
    ),
    "rotation": BuiltIn(
        "strategies.auxiliary.rotation:Rotation",
        "A self-supervised auxiliary loss: predict how an image was rotated.",
        Needs(images=True),
    ),
}
