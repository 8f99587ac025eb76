"""The sources' two models: a 3DOF engagement, and the lesson's bearings-only tracker."""
