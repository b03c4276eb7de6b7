"""Rehearsals: routes that users take, run for real with local stand-ins for what one machine cannot reach."""
