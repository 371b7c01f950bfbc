"""Chat templates for the tiny Qwen models, which behave as those of the real ones do."""

_CONTENT = r"""
{%- macro text_of(message) -%}
  {%- if message.content is string -%}
    {{- message.content -}}
  {%- else -%}
    {%- for part in message.content or [] -%}
      {{- part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' -}}
    {%- endfor -%}
  {%- endif -%}
{%- endmacro -%}
"""

_JSON_CALLS = r"""
{%- set how_to_call = 'Call one with a JSON object of name and arguments in <tool_call> tags.' -%}
{%- macro written(call) -%}
  {{- '{"name": "' + call.name + '", "arguments": ' -}}
  {{- call.arguments if call.arguments is string else call.arguments | tojson -}}
  {{- '}' -}}
{%- endmacro -%}
"""

_XML_CALLS = r"""
{%- set how_to_call = 'Call one with <function=NAME> and <parameter=NAME> in <tool_call> tags.' -%}
{%- macro written(call) -%}
  {{- '<function=' + call.name + '>\n' -}}
  {%- for name, value in call.arguments | items -%}
    {%- set is_nested = value is mapping or (value is sequence and value is not string) -%}
    {{- '<parameter=' + name + '>\n' -}}
    {{- value | tojson if is_nested else value | string -}}
    {{- '\n</parameter>\n' -}}
  {%- endfor -%}
  {{- '</function>' -}}
{%- endmacro -%}
"""

_NO_THINKING = r"""
{%- set opening = '' -%}
{%- macro said(message, is_recent) -%}{{- text_of(message) -}}{%- endmacro -%}
"""

# A reply keeps its reasoning only if no real user message follows it.
_THINKING = r"""
{%- set opening = '<think>\n\n</think>\n\n' if enable_thinking is false else '<think>\n' -%}
{%- macro said(message, is_recent) -%}
  {%- set text = text_of(message) | trim -%}
  {%- set reasoning = '' -%}
  {%- if message.reasoning_content is string -%}
    {%- set reasoning = message.reasoning_content -%}
  {%- elif '</think>' in text -%}
    {%- set reasoning = text.split('</think>')[0].split('<think>')[-1] -%}
    {%- set text = text.split('</think>')[-1].lstrip('\n') -%}
  {%- endif -%}
  {%- if is_recent -%}{{- '<think>\n' + reasoning | trim + '\n</think>\n\n' -}}{%- endif -%}
  {{- text -}}
{%- endmacro -%}
"""

_TURNS = r"""
{%- set last = namespace(query=-1) -%}
{%- for message in messages -%}
  {%- set text = text_of(message) | trim -%}
  {%- set is_result = text.startswith('<tool_response>') and text.endswith('</tool_response>') -%}
  {%- if message.role == 'user' and not is_result -%}
    {%- set last.query = loop.index0 -%}
  {%- endif -%}
{%- endfor -%}
{%- set has_system = messages[0].role == 'system' -%}
{%- if tools -%}
  {{- '<|im_start|>system\n# Tools\n\n<tools>\n' -}}
  {%- for tool in tools -%}{{- tool | tojson + '\n' -}}{%- endfor -%}
  {{- '</tools>\n\n' -}}{{- how_to_call -}}
  {{- '\n\n' + text_of(messages[0]) if has_system else '' -}}
  {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages -%}
  {%- if message.role == 'assistant' -%}
    {{- '<|im_start|>assistant\n' + said(message, loop.index0 > last.query) -}}
    {%- set has_text = said(message, false) | trim -%}
    {%- for call in message.tool_calls or [] -%}
      {{- '\n' if not loop.first else '\n\n' if has_text else '' -}}
      {{- '<tool_call>\n' + written(call.function or call) + '\n</tool_call>' -}}
    {%- endfor -%}
    {{- '<|im_end|>\n' -}}
  {%- elif message.role == 'tool' -%}
    {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' else '' -}}
    {{- '\n<tool_response>\n' + text_of(message) + '\n</tool_response>' -}}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' else '' -}}
  {%- elif not (tools and has_system and loop.first) -%}
    {{- '<|im_start|>' + message.role + '\n' + text_of(message) + '<|im_end|>\n' -}}
  {%- endif -%}
{%- endfor -%}
{{- '<|im_start|>assistant\n' + opening if add_generation_prompt else '' -}}
"""

QWEN3_VL = _CONTENT + _JSON_CALLS + _NO_THINKING + _TURNS
QWEN3_5 = _CONTENT + _XML_CALLS + _THINKING + _TURNS
