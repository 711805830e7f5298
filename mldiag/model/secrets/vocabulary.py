"""Words that are too common in a job's output to be taken for secrets."""

from mldiag.model.secrets.patterns import word_set

# They show that what follows "password:" is a message, or that a value has ended and a sentence goes on.
MESSAGE_WORDS = word_set("""
    a an the is are was were be been has have had do does did not no none nor and or but if when while then
    for from to of in on at by with without as via into this that these those it its you your we please must
    should can cannot could will would may next unable failed failure fail fails error errors invalid missing
    expired denied required found incorrect wrong bad unknown unset empty set using use used loading loaded
    reading checking check see try trying got expected unexpected permission unauthorized forbidden timeout
    timed ok yes enabled disabled valid provided saved skipping skipped ignored ignoring refreshing already
    only too file connection authentication errno warning optional default redacted masked
    requires option flag argument instead
""")

# Default passwords and the vocabulary of training jobs. Masking one of these wherever it appears would
# spoil paths and messages, and would show every reader what the password is.
COMMON_WORDS = MESSAGE_WORDS | word_set("""
    airflow postgres postgresql mysql mariadb redis mongo mongodb rabbitmq guest admin administrator root
    minio minioadmin mlflow kubeflow kubernetes docker ubuntu jupyter jovyan spark hadoop hive oracle elastic
    grafana celery flower superset clickhouse neo kafka wandb mldiag python pytorch torch tensorflow keras
    tensorboard lightning transformers nvidia google amazon azure vertex github localhost local public private
    password passwords secret secrets token tokens credentials access login user users username account
    test tests testing example examples sample samples dummy demo debug development develop staging production
    master main worker workers server service client cluster system database storage bucket host port name
    value string number true false null data dataset datasets train training trainer validation valid
    evaluation evaluate model models checkpoint checkpoints epoch epochs step steps batch loss accuracy metric
    metrics label labels learning optimizer scheduler gradient weights layer layers network input inputs
    output outputs result results config configuration experiment experiments project pipeline pipelines task
    tasks process running started starting finished complete completed success memory device version latest
    research science analytics machine language image images feature features predict prediction inference
    baseline internal shared source target random simple standard normal general global package library
    application environment information description message request response status report summary profile
    hello world welcome done
""")
