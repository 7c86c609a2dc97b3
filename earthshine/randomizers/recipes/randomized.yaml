# Full domain randomization. Keys that are not named here have the defaults of their classes.
mesh: {chance: 0.7}
sun: {front: 0.6}
environment: {earth: {globe: true, distant: {chance: 0.4}}}
look:
  sun_only: {chance: 0.2}
  underexposure: {chance: 0.07}
  overexposure: {chance: 0.12}
  overflow: {chance: 0.6}
  ghost: {chance: 0.3}
  sun_disc: {chance: 0.15}
