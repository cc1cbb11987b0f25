"""Bash completion of the commands, their flags and the flags' values."""

import re
from string import Template

from generator.program import Json, Program

SCRIPT = Template("""\
# Bash completion for hopcast. Made from `hopcast --describe`.

_hopcast() {
  local command=$${COMP_WORDS[1]} word=$${COMP_WORDS[COMP_CWORD]} previous=$${COMP_WORDS[COMP_CWORD - 1]} words=
  # Bash splits --flag=value into three words.
  if [[ $$word == = ]]; then
    word=
  elif [[ $$previous == = ]]; then
    previous=$${COMP_WORDS[COMP_CWORD - 2]}
  fi
  local job_flags='$job_flags'

  if ((COMP_CWORD == 1)) || [[ $$command == help ]]; then
    words='$commands --help --version'
  elif [[ $$word == -* ]]; then
    case $$command in
$flags
    esac
  else
    case "$$command $$previous" in
$values
    esac
  fi
  mapfile -t COMPREPLY < <(
    compgen -W "$$words" -- "$$word"
    [[ $$previous != @(--cluster|--model) ]] || compgen -f -- "$$word"
  )
}

# Where nothing matches, file names are offered.
complete -o default -o filenames -F _hopcast hopcast
""")


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def listed_names(help: str) -> list[str]:
    """Those of a help that is a list, such as "Kind: auto (NCCL's choice), ring or tree"."""
    text = re.sub(r" \(.*?\)|one of ", "", help).split(";")[0].split(": ")[-1]
    names = re.split(r",? (?:or|and) |, ", text)
    return names if all(re.fullmatch(r"[\w-]+", name) for name in names) else []


def values_of(program: Program, name: str, flag: Json, schema: Json) -> list[str]:
    if "PRESET" in flag["value"]:
        return program.presets.get(name, [])
    if flag["value"] == "[BOOL]":
        return ["true", "false"]
    if flag["value"] == "NAME":
        return schema.get("enum") or listed_names(flag["help"]) or program.presets.get(name, [])
    return []


def completion(program: Program, job_schema: Json) -> str:
    job_keys = [key for key in job_schema if key in program.commands["simulate"]["flags"]]
    flag_cases = []
    offers: dict[str, dict[str, list[str]]] = {}  # by the previous word, then by command
    for command, entry in program.commands.items():
        flags = entry["flags"]
        shared = job_keys if flags.keys() >= set(job_keys) else []
        own = [option(name) for name, flag in flags.items() if not flag["positional"] and name not in shared]
        flag_cases.append(f'      {command}) words="{" ".join(own + (["$job_flags"] if shared else []))}" ;;')
        for name, flag in flags.items():
            values = values_of(program, name, flag, job_schema[name] if name in shared else {})
            if not flag["positional"]:
                offers.setdefault(option(name), {})[command] = values
            elif values:
                offers.setdefault(command, {command: values})

    value_cases = []
    for previous, by_command in offers.items():
        is_same_for_all = len({tuple(values) for values in by_command.values()}) == 1
        patterns = {"*" if is_same_for_all else command: values for command, values in by_command.items() if values}
        for command, values in patterns.items():
            value_cases.append(f"      {command}' {previous}') words='{' '.join(values)}' ;;")
    return SCRIPT.substitute(
        commands=" ".join(program.commands),
        job_flags=" ".join(map(option, job_keys)),
        flags="\n".join(flag_cases),
        values="\n".join(value_cases),
    )
