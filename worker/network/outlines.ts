// What the audit log keeps of a sandbox's network. No entry can be deleted, so whatever may hold a key is left out.
import type { AnsweredApproval, Network } from '../../protocol/network.ts'

const AUDITED_RULES = 100

/** Without its rules' headers and responses. */
export function outlineOfPolicy({ default: byDefault, rules }: Network): Record<string, unknown> {
  const shown = ['action', 'host', 'cidr', 'preset', 'ports', 'methods', 'path']
  const outline = (rule: object): object =>
    Object.fromEntries(Object.entries(rule).filter(([name]) => shown.includes(name)))
  return { default: byDefault, ruleCount: rules.length, rules: rules.slice(0, AUDITED_RULES).map(outline) }
}

/** Without the request's query. */
export function outlineOfAnswer(answered: AnsweredApproval): Record<string, unknown> {
  return { ...answered, path: answered.path?.replace(/\?.*/s, '') ?? null }
}
