# The same student with label smoothing and no teacher. run.sh adds the paths.
corpus: {limit: 4000}
source_lang: de
target_lang: en
target_tokenizer: HuggingFaceTB/SmolLM2-360M-Instruct
