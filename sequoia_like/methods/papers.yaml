# By name: each paper's authors, year, title and venue. The main paper comes first.
reinforce:
  - [Williams, 1992, Simple Statistical Gradient-Following Algorithms for Connectionist Reinforcement Learning, Machine Learning]
a2c:
  - [Mnih et al., 2016, Asynchronous Methods for Deep Reinforcement Learning, ICML]
  - [Schulman et al., 2016, High-Dimensional Continuous Control Using Generalized Advantage Estimation, ICLR]
ppo:
  - [Schulman et al., 2017, Proximal Policy Optimization Algorithms, 'arXiv:1707.06347']
trpo:
  - [Schulman et al., 2015, Trust Region Policy Optimization, ICML]
a3c:
  - [Mnih et al., 2016, Asynchronous Methods for Deep Reinforcement Learning, ICML]
acer:
  - [Wang et al., 2017, Sample Efficient Actor-Critic with Experience Replay, ICLR]
dqn:
  - [Mnih et al., 2015, Human-level control through deep reinforcement learning, Nature]
  - [van Hasselt et al., 2016, Deep Reinforcement Learning with Double Q-learning, AAAI]
pqn:
  - [Gallici et al., 2024, Simplifying Deep Temporal Difference Learning, 'arXiv:2407.04811']
ddpg:
  - [Lillicrap et al., 2016, Continuous control with deep reinforcement learning, ICLR]
td3:
  - [Fujimoto et al., 2018, Addressing Function Approximation Error in Actor-Critic Methods, ICML]
sac:
  - [Haarnoja et al., 2018, Soft Actor-Critic Algorithms and Applications, 'arXiv:1812.05905']
  - [Christodoulou, 2019, Soft Actor-Critic for Discrete Action Settings, 'arXiv:1910.07207']
gc_td3:
  - [Fujimoto et al., 2018, Addressing Function Approximation Error in Actor-Critic Methods, ICML]
gc_sac:
  - [Haarnoja et al., 2018, Soft Actor-Critic Algorithms and Applications, 'arXiv:1812.05905']
hiro:
  - [Nachum et al., 2018, Data-Efficient Hierarchical Reinforcement Learning, NeurIPS]
spirl:
  - [Pertsch et al., 2020, Accelerating Reinforcement Learning with Learned Skill Priors, CoRL]
dreamer:
  - [Hafner et al., 2020, 'Dream to Control: Learning Behaviors by Latent Imagination', ICLR]
ncm:
  - [Mensink et al., 2013, 'Distance-Based Image Classification: Generalizing to New Classes at Near-Zero Cost', TPAMI]
slda:
  - [Hayes and Kanan, 2020, Lifelong Machine Learning with Deep Streaming Linear Discriminant Analysis, CVPR Workshops]
ranpac:
  - [McDonnell et al., 2023, 'RanPAC: Random Projections and Pre-trained Models for Continual Learning', NeurIPS]
simplecil:
  - [Zhou et al., 2024, 'Revisiting Class-Incremental Learning with Pre-Trained Models: Generalizability and Adaptivity are All You Need', IJCV]
aper:
  - [Zhou et al., 2024, 'Revisiting Class-Incremental Learning with Pre-Trained Models: Generalizability and Adaptivity are All You Need', IJCV]
fecam:
  - [Goswami et al., 2023, 'FeCAM: Exploiting the Heterogeneity of Class Distributions in Exemplar-Free Continual Learning', NeurIPS]
ewc:
  - [Kirkpatrick et al., 2017, Overcoming catastrophic forgetting in neural networks, PNAS]
  - [Schwarz et al., 2018, 'Progress & Compress: A scalable framework for continual learning', ICML]
si:
  - [Zenke et al., 2017, Continual Learning Through Synaptic Intelligence, ICML]
mas:
  - [Aljundi et al., 2018, 'Memory Aware Synapses: Learning what (not) to forget', ECCV]
lwf:
  - [Li and Hoiem, 2016, Learning without Forgetting, ECCV]
er:
  - [Chaudhry et al., 2019, On Tiny Episodic Memories in Continual Learning, 'arXiv:1902.10486']
derpp:
  - [Buzzega et al., 2020, 'Dark Experience for General Continual Learning: a Strong, Simple Baseline', NeurIPS]
er_ace:
  - [Caccia et al., 2022, New Insights on Reducing Abrupt Representation Change in Online Continual Learning, ICLR]
agem:
  - [Chaudhry et al., 2019, Efficient Lifelong Learning with A-GEM, ICLR]
gem:
  - [Lopez-Paz and Ranzato, 2017, Gradient Episodic Memory for Continual Learning, NeurIPS]
gdumb:
  - [Prabhu et al., 2020, 'GDumb: A Simple Approach that Questions Our Progress in Continual Learning', ECCV]
icarl:
  - [Rebuffi et al., 2017, 'iCaRL: Incremental Classifier and Representation Learning', CVPR]
scr:
  - [Mai et al., 2021, 'Supervised Contrastive Replay: Revisiting the Nearest Class Mean Classifier in Online Class-Incremental Continual Learning', CVPR Workshops]
dgr:
  - [Shin et al., 2017, Continual Learning with Deep Generative Replay, NeurIPS]
  - [van de Ven et al., 2022, Three types of incremental learning, Nature Machine Intelligence]
bic:
  - [Wu et al., 2019, Large Scale Incremental Learning, CVPR]
wa:
  - [Zhao et al., 2020, Maintaining Discrimination and Fairness in Class Incremental Learning, CVPR]
lucir:
  - [Hou et al., 2019, Learning a Unified Classifier Incrementally via Rebalancing, CVPR]
der_expand:
  - [Yan et al., 2021, 'DER: Dynamically Expandable Representation for Class Incremental Learning', CVPR]
foster:
  - [Wang et al., 2022, 'FOSTER: Feature Boosting and Compression for Class-Incremental Learning', ECCV]
lora:
  - [Hu et al., 2022, 'LoRA: Low-Rank Adaptation of Large Language Models', ICLR]
olora:
  - [Wang et al., 2023, Orthogonal Subspace Learning for Language Model Continual Learning, Findings of EMNLP]
inflora:
  - [Liang and Li, 2024, 'InfLoRA: Interference-Free Low-Rank Adaptation for Continual Learning', CVPR]
l2p:
  - [Wang et al., 2022, Learning to Prompt for Continual Learning, CVPR]
dualprompt:
  - [Wang et al., 2022, 'DualPrompt: Complementary Prompting for Rehearsal-free Continual Learning', ECCV]
coda_prompt:
  - [Smith et al., 2023, 'CODA-Prompt: COntinual Decomposed Attention-based Prompting for Rehearsal-Free Continual Learning', CVPR]
slca:
  - [Zhang et al., 2023, 'SLCA: Slow Learner with Classifier Alignment for Continual Learning on a Pre-trained Model', ICCV]
clone:
  - [Rolnick et al., 2019, Experience Replay for Continual Learning, NeurIPS]
  - [Wołczyk et al., 2022, Disentangling Transfer in Continual Reinforcement Learning, NeurIPS]
packnet:
  - [Mallya and Lazebnik, 2018, 'PackNet: Adding Multiple Tasks to a Single Network by Iterative Pruning', CVPR]
hat:
  - [Serrà et al., 2018, Overcoming Catastrophic Forgetting with Hard Attention to the Task, ICML]
pnn:
  - [Rusu et al., 2016, Progressive Neural Networks, 'arXiv:1606.04671']
cbp:
  - [Dohare et al., 2024, Loss of plasticity in deep continual learning, Nature]
redo:
  - [Sokar et al., 2023, The Dormant Neuron Phenomenon in Deep Reinforcement Learning, ICML]
shrink_perturb:
  - [Ash and Adams, 2020, On Warm-Starting Neural Network Training, NeurIPS]
l2_init:
  - [Kumar et al., 2023, Maintaining Plasticity in Continual Learning via Regenerative Regularization, 'arXiv:2308.11958']
vae:
  - [Kingma and Welling, 2014, Auto-Encoding Variational Bayes, ICLR]
rotation:
  - [Gidaris et al., 2018, Unsupervised Representation Learning by Predicting Image Rotations, ICLR]
sb3.ppo:
  - [Raffin et al., 2021, 'Stable-Baselines3: Reliable Reinforcement Learning Implementations', JMLR]
  - [Schulman et al., 2017, Proximal Policy Optimization Algorithms, 'arXiv:1707.06347']
sb3.a2c:
  - [Raffin et al., 2021, 'Stable-Baselines3: Reliable Reinforcement Learning Implementations', JMLR]
  - [Mnih et al., 2016, Asynchronous Methods for Deep Reinforcement Learning, ICML]
sb3.dqn:
  - [Raffin et al., 2021, 'Stable-Baselines3: Reliable Reinforcement Learning Implementations', JMLR]
  - [Mnih et al., 2015, Human-level control through deep reinforcement learning, Nature]
sb3.sac:
  - [Raffin et al., 2021, 'Stable-Baselines3: Reliable Reinforcement Learning Implementations', JMLR]
  - [Haarnoja et al., 2018, Soft Actor-Critic Algorithms and Applications, 'arXiv:1812.05905']
sb3.td3:
  - [Raffin et al., 2021, 'Stable-Baselines3: Reliable Reinforcement Learning Implementations', JMLR]
  - [Fujimoto et al., 2018, Addressing Function Approximation Error in Actor-Critic Methods, ICML]
