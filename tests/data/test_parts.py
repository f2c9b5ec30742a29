import pytest

from prcnn_jax.data.parts import propose_grouping


@pytest.mark.parametrize(
    "head, body, neither",
    [
        ("L_Eye,R_EarBase,Nose,Throat", "TailBase,Withers,L_F_Elbow", "L_B_Knee,R_F_Paw"),
        ("left_eye,nose", "neck,root_of_tail,left_hip", "left_back_paw,left_knee"),
        (
            "Mouth_Back_Left,Head_Mid_Top",
            "Torso_Mid_Back,Tail_Top_Back",
            "Tail_End_Back,Ankle_Left ",
        ),
        ("snout,leftear,eyes", "spine1,tailbase", "tail tip,new-point-0,1"),
    ],
)
def test_names_from_public_sets(head, body, neither):
    grouping = propose_grouping(f"{neither},{body},{head}".split(","))
    assert grouping == {"head": head.split(","), "body": body.split(",")}
