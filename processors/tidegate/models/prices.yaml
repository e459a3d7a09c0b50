# List prices in US dollars for a million tokens. Settings can add to them or override them.
#
# Hosted prices are from the data of genai-prices 0.4.0 (MIT), except that of OpenAI's Decisions
# API, which charges nothing for output. `up_to_tokens` is where a vendor's higher rate starts.
format: 1
date: 2026-12-26
prices:
  # These run on the user's own machine, and nobody bills for their tokens.
  - {provider: local, api: local, model: "*", input: 0, output: 0}
  - {provider: local, api: chat, model: SmolLM2-360M-Instruct, input: 0, output: 0}
  - {provider: local, api: chat, model: SmolLM2-135M-Instruct, input: 0, output: 0}
  - {provider: scripted, api: "*", model: "*", input: 0, output: 0}

  - {provider: typesafe, api: systemone, model: jev-1.13.0, input: 0.042, output: 0}
  - {provider: typesafe, api: systemone, model: jev-1.14.0, input: 0.042, output: 0}
  - {provider: openrouter.ai, api: systemone, model: typesafe/jev-1.13, input: 0.042, output: 0}
  - {provider: openrouter.ai, api: systemone, model: typesafe/jev-1.14, input: 0.042, output: 0}
  - {provider: openai, api: decisions, model: gpt-6-luna, input: 0.10, output: 0, cache_read: 0.01, cache_write: 0.125, up_to_tokens: 272000}

  - {provider: openai, api: chat, model: gpt-6-luna, input: 0.10, output: 0.50, cache_read: 0.01, cache_write: 0.125, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-6-sol, input: 2, output: 10, cache_read: 0.20, cache_write: 2.50, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-6-astra, input: 10, output: 50, cache_read: 1, cache_write: 12.50, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-6.1-sol, input: 2, output: 10, cache_read: 0.10, cache_write: 2.50, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-6.1-terra, input: 1, output: 5, cache_read: 0.05, cache_write: 1.25, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-6.2-sol, input: 2, output: 10, cache_read: 0.10, cache_write: 2.50, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-6.2-astra, input: 8, output: 40, cache_read: 0.40, cache_write: 10, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-6.3-astra, input: 8, output: 40, cache_read: 0.40, cache_write: 10, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-5.5, input: 5, output: 30, cache_read: 0.50, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-5.4, input: 2.50, output: 15, cache_read: 0.25, up_to_tokens: 272000}
  - {provider: openai, api: chat, model: gpt-5.4-mini, input: 0.75, output: 4.50, cache_read: 0.075}
  - {provider: openai, api: chat, model: gpt-5.4-nano, input: 0.20, output: 1.25, cache_read: 0.02}
  - {provider: openai, api: chat, model: gpt-5, input: 1.25, output: 10, cache_read: 0.125}
  - {provider: openai, api: chat, model: gpt-5-mini, input: 0.25, output: 2, cache_read: 0.025}
  - {provider: openai, api: chat, model: gpt-5-nano, input: 0.05, output: 0.40, cache_read: 0.005}
  - {provider: openai, api: chat, model: gpt-4.1, input: 2, output: 8, cache_read: 0.50}
  - {provider: openai, api: chat, model: gpt-4.1-mini, input: 0.40, output: 1.60, cache_read: 0.10}
  - {provider: openai, api: chat, model: gpt-4.1-nano, input: 0.10, output: 0.40, cache_read: 0.025}
  - {provider: openai, api: chat, model: gpt-4o, input: 2.50, output: 10, cache_read: 1.25}
  - {provider: openai, api: chat, model: gpt-4o-2024-05-13, input: 5, output: 15}
  - {provider: openai, api: chat, model: gpt-4o-mini, input: 0.15, output: 0.60, cache_read: 0.075}
