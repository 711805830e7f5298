echo "from a file: {{ params.word }}"
