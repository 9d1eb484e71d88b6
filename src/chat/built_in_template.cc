#include "chat/chat_template.h"

namespace quoll {
namespace {

// Turns, reasoning, calls and results are laid out as the family was trained on them. The passage about
// tools is our own. It takes the roles in any order; a late system message becomes a turn of the user.
constexpr const char* kSource = R"jinja(
{%- macro text_of(message) %}
  {%- if message.content is string %}
    {{- message.content }}
  {%- else %}
    {%- for part in message.content or [] %}
      {%- if part.type in ('image', 'image_url') %}
        {{- '<|vision_start|><|image_pad|><|vision_end|>' }}
      {%- elif part.type in ('video', 'video_url') %}
        {{- '<|vision_start|><|video_pad|><|vision_end|>' }}
      {%- elif part.text is string %}
        {{- part.text }}
      {%- else %}
        {{- raise_exception('A part of a message must be text, an image or a video.') }}
      {%- endif %}
    {%- endfor %}
  {%- endif %}
{%- endmacro %}

{%- macro call_of(function) %}
  {{- '<tool_call>\n<function=' ~ function.name ~ '>\n' }}
  {%- for key, value in (function.arguments if function.arguments is mapping else {}).items() %}
    {{- '<parameter=' ~ key ~ '>\n' ~ (value if value is string else value | tojson) ~ '\n</parameter>\n' }}
  {%- endfor %}
  {{- '</function>\n</tool_call>' }}
{%- endmacro %}

{%- set chat = namespace(instructions=[], opening=0, last_question=-1) %}
{%- if tools %}
  {%- set manual %}
    {{- '# Tools\n\nThese functions are at your disposal:\n\n<tools>\n' }}
    {{- tools | map('tojson') | join('\n') }}
    {{- '\n</tools>\n\nTo use one, end your reply with a block of exactly this form:\n\n' }}
    {{- call_of({'name': 'function_name', 'arguments': {'parameter_name': 'its value,\non one line or more'}}) }}
    {{- '\n\nWrite one block for each call, and give every required parameter. ' }}
    {{- 'Any explanation goes before the first block. When no function helps, just answer.' }}
  {%- endset %}
  {%- set chat.instructions = [manual] %}
{%- endif %}
{%- for message in messages %}
  {%- if message.role in ('system', 'developer') and loop.index0 == chat.opening %}
    {%- set chat.instructions = chat.instructions + [text_of(message) | trim] %}
    {%- set chat.opening = loop.index %}
  {%- elif message.role == 'user' %}
    {%- set text = text_of(message) | trim %}
    {%- if not (text.startswith('<tool_response>') and text.endswith('</tool_response>')) %}
      {%- set chat.last_question = loop.index0 %}
    {%- endif %}
  {%- endif %}
{%- endfor %}
{%- if chat.instructions %}
  {{- '<|im_start|>system\n' ~ chat.instructions | select | join('\n\n') ~ '<|im_end|>\n' }}
{%- endif %}

{%- for message in messages[chat.opening:] %}
  {%- set text = text_of(message) | trim %}
  {%- if message.role == 'assistant' %}
    {%- set thought = message.reasoning_content or '' %}
    {%- if message.reasoning_content is not string and '</think>' in text %}
      {%- set thought = text.split('</think>') | first %}
      {%- set thought = thought.split('<think>') | last %}
      {%- set text = text.split('</think>')[-1].lstrip('\n') %}
    {%- endif %}
    {{- '<|im_start|>assistant\n' }}
    {%- if preserve_thinking or chat.opening + loop.index0 > chat.last_question %}
      {{- '<think>\n' ~ thought | trim ~ '\n</think>\n\n' }}
    {%- endif %}
    {{- text }}
    {%- for call in message.tool_calls or [] %}
      {{- '\n' if not loop.first else '\n\n' if text }}
      {{- call_of(call.function or call) }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
  {%- elif message.role == 'tool' %}
    {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' }}
    {{- '\n<tool_response>\n' ~ text ~ '\n</tool_response>' }}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif message.role in ('user', 'system', 'developer') %}
    {{- '<|im_start|>user\n' ~ text ~ '<|im_end|>\n' }}
  {%- else %}
    {{- raise_exception('A role must be system, developer, user, assistant or tool.') }}
  {%- endif %}
{%- endfor %}

{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n<think>\n' }}
  {{- '\n</think>\n\n' if enable_thinking is false }}
{%- endif %}
)jinja";

}  // namespace

ChatTemplate ChatTemplate::built_in() { return {kSource, "the built-in chat template"}; }

}  // namespace quoll
