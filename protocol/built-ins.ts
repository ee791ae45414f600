/** The templates that every project has. Each host makes their images itself. */
export const BUILT_INS = ['base', 'docker', 'code-interpreter'] as const
export type BuiltIn = (typeof BUILT_INS)[number]

export function isBuiltIn(name: string): name is BuiltIn {
  return BUILT_INS.some((each) => each === name)
}
