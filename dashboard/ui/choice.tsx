import type { VNode } from 'preact'

interface ChoiceProps<Option extends string> {
  label: string
  options: readonly Option[]
  value: Option
  onChange: (value: Option) => void
}

export function Choice<Option extends string>({ label, options, value, onChange }: ChoiceProps<Option>): VNode {
  return (
    <div class="choice" role="group" aria-label={label}>
      {options.map((option) => (
        <button type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {option}
        </button>
      ))}
    </div>
  )
}
